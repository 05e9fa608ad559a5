//! Tests of the pool against a fake server.
