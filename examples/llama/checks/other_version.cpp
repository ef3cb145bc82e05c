// Stands in for a ggml that the backend was not built for.
extern "C" const char* ggml_version() { return "0.0.1"; }
