import asyncio

from bagrank.corpus.crawl.plan import CrawlRequest
from bagrank.service.server.jobs import Jobs


async def test_another_sense_or_language_of_a_word_is_another_job():
    jobs = Jobs()

    def start(keyword, **options):
        return jobs.start("learn", keyword, lambda _: asyncio.Event().wait(), CrawlRequest(keyword, **options).meaning)

    first = start("jaguar", sense="Q1")
    assert start("Jaguar", sense=" q1") is first
    assert len({first, start("jaguar", sense="Q2"), start("jaguar", sense="Q1", keyword_language="fr")}) == 3
    assert jobs.running("learn", "JAGUAR") and not jobs.running("detector", "jaguar")
    await jobs.stop()
