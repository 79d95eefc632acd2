"""APE-OPRO (Choudhari et al. 2025)."""

from .ape import paraphrases
from .opro import from_meta_prompt, from_scores
from .search.beam import BeamSearch
from .search.candidate import Candidate
from .search.run import Run


class APEOPRO(BeamSearch):
    """One round of APE, then OPRO. Use it in place of OPRO to pay less, since its prompts start short."""

    def propose(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        if run.round == 1:
            return paraphrases(run, [run.seed] * self.breadth, with_labels=self.follow_paper)
        return (from_meta_prompt if self.follow_paper else from_scores)(run, beam, self.breadth)
