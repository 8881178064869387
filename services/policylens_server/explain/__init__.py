"""What is made of a decision: objects, features, sentences, what-ifs and audits."""
