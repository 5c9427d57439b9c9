"""The update that the coarse tower learns."""

import pytest

torch = pytest.importorskip("torch")

from bagrank.tools.shipped.coarse import LowRank  # noqa: E402


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_saved_factors_give_the_same_layer_whatever_pictures_it_is_resumed_on(seed):
    torch.manual_seed(seed)
    fixed = torch.nn.Linear(24, 10)
    samples = (torch.randn(200, 24) * torch.rand(24) * 20 + torch.randn(24) for _ in range(2))
    trained, resumed = (LowRank(fixed, inputs, fixed(inputs)) for inputs in samples)
    trained.left.normal_()
    trained.bias.normal_()
    factors, tokens = trained.factors(), torch.randn(2, 5, 24)
    resumed.set_factors(**factors)
    expected = fixed(tokens) + tokens @ (factors["left"] @ factors["right"]).T + factors["bias"]
    assert not torch.allclose(expected, fixed(tokens), atol=0.1)
    for layer in (trained, resumed):
        assert torch.allclose(layer(tokens), expected, atol=1e-3)
