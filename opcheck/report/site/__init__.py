"""Reports as folders of files: the dashboard, its badges, and the scoreboard."""
