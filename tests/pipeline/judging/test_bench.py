from tracemill.pipeline.config import Sampling
from tracemill.pipeline.engines.chat import Chat, Refusal
from tracemill.pipeline.judging.bench import Bench


class Refuser:
    closed = False

    def add(self, chats):
        self.chats = chats

    def step(self):
        return [Refusal(chat.id, "no") for chat in self.chats]

    def close(self):
        self.closed = True


def test_engine_is_closed_before_close_returns():
    engine = Refuser()
    bench = Bench(lambda: engine, 1)
    assert bench.ask(Chat("a", [], Sampling(), 0)) == Refusal("a", "no")
    bench.close()
    assert engine.closed
