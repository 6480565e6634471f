"""What all results share: their files, tables, wording, figures and page. Nothing here imports torch."""
