"""Files to text to chunks. `reading.read_chunks` is the way in."""
