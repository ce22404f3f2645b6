# For find_package(nn2code). `nn2code --cmake-dir` prints this file's folder.
#
#   nn2code_add_model(<name> FILES <file>... [OPTIONS <option of convert>...] [DEPENDS <file>...])
#
# Converts a model and adds the library target <name>. A build converts it again when one of the files has changed.
# That happens as CMake configures, because the model decides which sources there are.

# The command that was installed with this file comes first. An editable installation has it only on the PATH.
set(nn2code_command_folders ../../../../bin ../../../Scripts ../../Scripts)  # POSIX; Windows; Windows with --user
list(TRANSFORM nn2code_command_folders PREPEND "${CMAKE_CURRENT_LIST_DIR}/")
if(CMAKE_CURRENT_LIST_DIR MATCHES "-packages/nn2code/?$")
  find_program(NN2CODE_EXECUTABLE nn2code PATHS ${nn2code_command_folders} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
endif()
find_program(NN2CODE_EXECUTABLE nn2code NO_CMAKE_FIND_ROOT_PATH)
if(NOT NN2CODE_EXECUTABLE)
  set(nn2code_FOUND FALSE)
  set(nn2code_NOT_FOUND_MESSAGE "The nn2code command is neither beside its package nor on the PATH; set NN2CODE_EXECUTABLE.")
endif()

function(nn2code_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 model "" "" "FILES;OPTIONS;DEPENDS")
  if(NOT model_FILES OR model_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: nn2code_add_model(<name> FILES <file>... [OPTIONS <option>...] [DEPENDS <file>...])")
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/nn2code/${name}")
  execute_process(
    COMMAND "${NN2CODE_EXECUTABLE}" convert ${model_FILES} -o "${folder}" --name "${name}" ${model_OPTIONS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    RESULT_VARIABLE status
    OUTPUT_QUIET)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "nn2code cannot convert the model ${name}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${model_FILES} ${model_DEPENDS} "${NN2CODE_EXECUTABLE}")
  add_subdirectory("${folder}" "${folder}.build")
endfunction()
