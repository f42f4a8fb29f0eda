# Few machines have a locale with a decimal comma installed, so the tests make their own.
find_program(TAUT_LOCALEDEF localedef)
set(locales ${CMAKE_CURRENT_BINARY_DIR}/locales)
if(TAUT_LOCALEDEF)
  file(MAKE_DIRECTORY ${locales})
  execute_process(COMMAND ${TAUT_LOCALEDEF} --quiet -c -f ${CMAKE_CURRENT_LIST_DIR}/comma.charmap
                          -i ${CMAKE_CURRENT_LIST_DIR}/comma.locale ${locales}/comma)
endif()
if(EXISTS ${locales}/comma/LC_NUMERIC)
  target_compile_definitions(ir_text_test PRIVATE COMMA_LOCALE_DIR="${locales}")
else()
  message(WARNING "localedef made no locale: the test of a decimal comma is skipped")
endif()
