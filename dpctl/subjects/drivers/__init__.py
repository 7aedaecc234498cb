"""The devices' drivers: their modules, libraries, firmware and device files."""
