"""`shard-serve`: the OpenAI API in front of the request scheduler."""
