# Writes the file PTX to PTX.inc, as a C++ string literal.

file(READ ${PTX} text)
file(WRITE ${PTX}.inc "R\"ptx(${text})ptx\"\n")
