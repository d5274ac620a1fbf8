def test_sees_only_the_sessions_data(catalogue):
    assert catalogue.keys() == [b"catalogue"]
