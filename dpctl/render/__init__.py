"""Tables, pictures, JSON and YAML."""
