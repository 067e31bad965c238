import numpy as np
import pandas as pd

from widefold.request_bodies import open_multipart_body


def test_pandas_frame_of_mixed_dtypes_is_encoded_as_csv():
    columns = {
        "a": [0.1, np.nan],
        "b": [1e-30, 2.0],
        "c": np.array([0.1, 3], np.float32),
        "d": [1, 2**40],
        "e": ['x,"y"', None],
        "f": [np.inf, np.nan],
        "g": pd.array([None, 1], "Int64"),
        "h": pd.Categorical(["null", "line\rbreak"]),
        "i": [True, False],
        "j": pd.Categorical([1, None]),
    }
    with open_multipart_body(pd.DataFrame(columns, index=["s,1", "s2"]), {}) as body:
        file = body["files"]["file"][1]
        file.seek(0)
        assert file.read().decode().split("\r\n") == [
            "sample id,a,b,c,d,e,f,g,h,i,j",
            '"s,1",0.1,1e-30,0.1,1,"x,""y""",inf,"",null,True,1',
            's2,,2.0,3.0,1099511627776,"","",1,"line\rbreak",False,""',
            "",
        ]
