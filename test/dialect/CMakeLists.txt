get_property(generate GLOBAL PROPERTY GRADFUSE_GENERATE_DOCS)
add_test(NAME docs-are-current COMMAND ${generate} --check)
