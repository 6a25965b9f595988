"""The words that people read about approvals and steps.

Studio, the link page, notifications, the command line and exports all take them from here, so that they can't disagree.
"""
