"""The domain that the modules beside this one fill."""

from opcheck.plugin import Domain

NGRAPH = Domain("opcheck.ngraph")
