# Writes each .cuh file in FOLDER to OUTPUT, as a C++ `{name, text},` pair.
file(GLOB names RELATIVE "${FOLDER}" "${FOLDER}/*.cuh")
set(pairs "")
foreach(name IN LISTS names)
  file(READ "${FOLDER}/${name}" text)
  string(APPEND pairs "{\"${name}\", R\"gradfuse(${text})gradfuse\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${pairs}")
