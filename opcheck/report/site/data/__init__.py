"""The data behind the pages that scripts draw, split so that a page loads only what it shows."""
