// Keeps C++ exceptions from crossing into Rust.

#pragma once

#include <c10/util/Exception.h>

#include <string>

// Returns null, or the text of the exception that stopped `body`.
template <typename Body>
const char* guarded(Body&& body) noexcept {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}
