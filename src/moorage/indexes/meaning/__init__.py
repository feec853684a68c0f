"""The vectors that search by meaning uses: the model that makes them, and the job that builds them.

Only models.py can be imported without the extra `semantic`.
"""
