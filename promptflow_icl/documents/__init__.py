"""Files to text to chunks. `reading.read_chunks` is the way in."""

from promptflow_icl.documents.reading import read_chunks as read_chunks
