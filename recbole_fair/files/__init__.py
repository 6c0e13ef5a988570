"""Users' tables: `reading` parses them, `systems` says what their columns mean, and `writing` saves ours."""
