"""The parts of compare_llama.py."""
