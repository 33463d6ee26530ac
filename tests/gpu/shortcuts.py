"""Spares Triton's interpreter work that changes no result, and took most of its time."""


def take_shortcuts(monkeypatch):
    from triton.runtime import interpreter

    # It checks each 32-bit sum for overflow, and outside debug mode ignores what it finds.
    options = interpreter.InterpreterOptions(sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", options)

    # It patches the language at each launch, and then again at each call of a function.
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if (language := "tl" in function.__globals__) not in patched:  # Triton's own functions use `core`
            patched.add(language)
            return patch(function)

    def launching(self, *arguments, **constants):
        patched.clear()
        launch(self, *arguments, **constants)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launching)
