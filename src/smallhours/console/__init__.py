"""The Routines page: a server-rendered client of the gRPC APIs, with no rule of its own."""
