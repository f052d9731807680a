# Writes each .cuh file under FOLDER to OUTPUT, as a C++ `{path, text},` pair.
file(GLOB_RECURSE names RELATIVE "${FOLDER}" "${FOLDER}/*.cuh")
set(pairs "")
foreach(name IN LISTS names)
  file(READ "${FOLDER}/${name}" text)
  string(APPEND pairs "{\"${name}\", R\"gradfuse(${text})gradfuse\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${pairs}")
