"""Why a job of several pods is Pending, dead or slow, from the API server's objects and its nodes' accounts."""
