"""Binds libshardrt, whose header shardrt.h documents what these classes wrap."""
