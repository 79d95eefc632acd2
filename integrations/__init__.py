"""scikit-learn, Ray Data and OpenAI's Batch API."""
