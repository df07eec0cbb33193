"""What ingest and the api share: errors, tokens and admission."""
