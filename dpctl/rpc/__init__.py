"""The async clients. Nothing above this package sees grpclib or the wire types."""
