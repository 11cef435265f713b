"""HotpotQA and its kin: their files, their supporting facts and their official scores."""
