"""What a build says about itself: a summary for the terminal, and a page."""

from finn_steps.report.page import write_page

__all__ = ["write_page"]
