"""Stands in for the person in docs/tutorial.md: fills in a sheet's right_label from answers.csv."""

import csv
import sys
from pathlib import Path

import openpyxl

with Path(__file__).with_name("answers.csv").open(newline="") as file:
    answers = dict(csv.reader(file))

book = openpyxl.load_workbook(sys.argv[1])
header, *rows = book.active.rows
names = [cell.value for cell in header]
for row in rows:
    row[names.index("right_label")].value = answers[row[names.index("text")].value]
book.save(sys.argv[1])
