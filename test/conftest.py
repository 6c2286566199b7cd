import os
import sysconfig

from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
settings.load_profile("seeded")

# The tools of this environment, whether or not it is activated.
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
