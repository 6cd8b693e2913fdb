"""Finds the user's own flag, key or line behind a value of the job. The parent proves it by changing it.

finder                       weighs the candidates at the first update, and reports them
origins                      notes the calls that took the values: a loader's or a framework's constructor
trail, source                follow a value back from there through the user's code, to keys and literals
command, parsers, configs    list the `settings` that the job was given
edited                       shows a trial the edited files, where the kernel cannot
"""
