"""A web service. Run it with: CLASSIFIER=tours.json MODEL=openai/gpt-6-luna uvicorn service:app"""

import os

import dspy
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from labelwright import load
from labelwright.errors import ModelError, RowError

classifier = load(os.environ["CLASSIFIER"], lm=dspy.LM(os.environ["MODEL"]))
app = FastAPI()


class Row(BaseModel):
    text: str


@app.post("/classify")
async def classify(row: Row):
    try:
        prediction = await classifier.acall(text=row.text)
    except RowError as error:
        raise HTTPException(422, str(error)) from error
    except ModelError as error:
        raise HTTPException(503, "The model is unavailable.") from error
    return {"label": prediction.label, "confidence": prediction.confidence, "needs_review": prediction.needs_review}
