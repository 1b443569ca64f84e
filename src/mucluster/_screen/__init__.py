"""`Screening`: find what was really measured, and set aside the cells and features that would mislead a fit."""
