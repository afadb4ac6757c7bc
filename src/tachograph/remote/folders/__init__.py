"""The folders in which jobs run on an SSH machine (docs/targets.md).

A launch's files wait in `submission`, where no job can change them. When its job is about to start,
`checkout` gives it a `working_folder` that no other run is using. That is the lasting copy of the user's
folder, or while that is in use a numbered one beside it, which `merging` fills and later folds back. Before
a folder passes on, `outputs` saves what its last run wrote.
"""
