"""Makes a decoder of a small model of each of transformers' causal types, and compares the two.

    ./dev decoders                   all types, each with one of the two kinds of cache
    ./dev decoders --cache both 'gemma*' mamba
    ./dev decoders --eager           runs the modules that would be exported, with both kinds

Each is right, refused with a reason, or wrong. A type is unmade if the rules in `models.py` give no
small model that transformers itself can run. The exit status is 1 if any is wrong or unmade.
"""
