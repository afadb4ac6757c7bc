import compileall

import tachograph

# As pip leaves it. A checkout under PYTHONDONTWRITEBYTECODE would compile every module in every command.
compileall.compile_dir(tachograph.__path__[0], quiet=1)
