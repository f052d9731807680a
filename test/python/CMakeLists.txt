add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
# A cost, so that the first run too starts this long test early.
set_tests_properties(python PROPERTIES COST 1000 ENVIRONMENT
  "PYTHONPATH=${PROJECT_BINARY_DIR}/python;GRADFUSE_CACHE_DIR=${PROJECT_BINARY_DIR}/test/cache")
