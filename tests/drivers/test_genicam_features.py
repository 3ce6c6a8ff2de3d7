"""Real GenApi node maps with the features that the simulated producer lacks, as another program left them."""

import pytest
from genicam import genapi

from rtcontrol import InputError
from rtcontrol_drivers.genicam.features import Features
from rtcontrol_drivers.genicam.settings import GenICamSettings


def number(kind, name, value, low, high, extra="", access=""):
    top = f"<pMax>{high}</pMax>" if isinstance(high, str) else f"<Max>{high}</Max>"
    register = f'<{kind} Name="{name}Register"><Value>{value}</Value></{kind}>'
    limits = f"<Min>{low}</Min>{top}{extra}"
    return f'{register}<{kind} Name="{name}">{access}<pValue>{name}Register</pValue>{limits}</{kind}>'


def choice(name, *entries):
    """It starts at the last."""
    listed = "".join(f'<EnumEntry Name="{each}"><Value>{n}</Value></EnumEntry>' for n, each in enumerate(entries))
    register = f'<Integer Name="{name}Register"><Value>{len(entries) - 1}</Value></Integer>'
    return f'{register}<Enumeration Name="{name}">{listed}<pValue>{name}Register</pValue></Enumeration>'


def switch(name):
    register = f'<Integer Name="{name}Register"><Value>1</Value></Integer>'
    return f'{register}<Boolean Name="{name}"><pValue>{name}Register</pValue></Boolean>'


def formula(name, text, kind="IntSwissKnife", **inputs):
    variables = "".join(f'<pVariable Name="{letter}">{node}</pVariable>' for letter, node in inputs.items())
    return f'<{kind} Name="{name}">{variables}<Formula>{text}</Formula></{kind}>'


def command(name, writes):
    """It sets a register to 1. Being write-only, it is done at once."""
    access = "<ImposedAccessMode>WO</ImposedAccessMode>"
    target = f'<Integer Name="{name}Target">{access}<pValue>{writes}</pValue></Integer>'
    return f'{target}<Command Name="{name}"><pValue>{name}Target</pValue><CommandValue>1</CommandValue></Command>'


BINNINGS = [number("Integer", name, 4, 1, 4) for name in ("BinningHorizontal", "BinningVertical")]
STANDARD = [
    *BINNINGS,
    switch("AcquisitionFrameRateEnable"),
    number("Float", "AcquisitionFrameRate", 10, 1, 300),
    switch("GammaEnable"),
    number("Float", "Gamma", 0.8, 0.25, 4, access="<pIsAvailable>GammaEnable</pIsAvailable>"),
]
OLDER_FLIR = [
    number("Integer", "BinningVertical", 4, 1, 4),
    formula("BinningHorizontal", "V", V="BinningVertical"),
    switch("AcquisitionFrameRateEnabled"),
    choice("AcquisitionFrameRateAuto", "Off", "Continuous"),
    formula("RateIsLocked", "A+1-E", A="AcquisitionFrameRateAutoRegister", E="AcquisitionFrameRateEnabledRegister"),
    number("Float", "AcquisitionFrameRate", 10, 1, 300, access="<pIsLocked>RateIsLocked</pIsLocked>"),
    switch("GammaEnabled"),
    number("Float", "Gamma", 1.25, 0.5, 4, access="<pIsAvailable>GammaEnabled</pIsAvailable>"),
]
DAHENG = [
    *BINNINGS,
    choice("AcquisitionFrameRateMode", "On", "Off"),
    number("Float", "AcquisitionFrameRate", 10, 1, 300),
    formula(
        "CurrentAcquisitionFrameRate",
        "OFF?227:R",
        "SwissKnife",
        OFF="AcquisitionFrameRateModeRegister",
        R="AcquisitionFrameRate",
    ),
    switch("GammaEnable"),
]


def camera(own=STANDARD, **settings):
    nodes = [*own, number("Float", "ExposureTime", 5000, 20, 1e6), number("Float", "Gain", 0, 0, 24)]
    nodes += [switch("ReverseX"), switch("LUTEnable"), choice("PixelFormat", "Mono8", "Mono12", "BayerRG8")]
    nodes += [choice(name, "Off", "Continuous") for name in ("ExposureAuto", "GainAuto")]
    nodes += [choice("TriggerMode", "Off", "On"), choice("TriggerSource", "Line1", "Software")]
    nodes += [command(name, "ReverseXRegister") for name in ("UserSetLoad", "Mirror")]
    nodes += [number("Integer", "Resets", 0, 0, 1), command("TimestampReset", "ResetsRegister")]
    for side, offset, binning, chip in (
        ("Width", "OffsetX", "BinningHorizontal", 2048),
        ("Height", "OffsetY", "BinningVertical", 1536),
    ):
        for name, other, value, low, step in ((side, offset, 64, 16, 8), (offset, side, 200, 0, 1)):
            nodes += [number("Integer", name, value, low, f"{name}Room", f"<Inc>{step}</Inc>")]
            nodes += [formula(f"{name}Room", f"{chip}/B-T", B=binning, T=f"{other}Register")]
    guid = "00000000-0000-0000-0000-000000000001"
    numbers = {"MajorVersion": 1, "MinorVersion": 1, "SubMinorVersion": 0}
    versions = " ".join(f'{of}{name}="{number}"' for of in ("Schema", "") for name, number in numbers.items())
    node_map = genapi.NodeMap()
    node_map.load_xml_from_string(
        f'<RegisterDescription ModelName="M" VendorName="V" StandardNameSpace="None" {versions} ProductGuid="{guid}" '
        f'VersionGuid="{guid}" xmlns="http://www.genicam.org/GenApi/Version_1_1">'
        f'<Category Name="Root"/>{"".join(nodes)}</RegisterDescription>'
    )
    features = Features(node_map)
    features.apply(GenICamSettings(pixel_size_um=1, **settings))
    return features


def assert_has(features, **wanted):
    assert {name: features.get(name) for name in wanted} == wanted


every_make = pytest.mark.parametrize("make", [STANDARD, OLDER_FLIR, DAHENG], ids=["standard", "older FLIR", "Daheng"])


@every_make
def test_every_feature_is_set_under_the_cameras_own_name_and_in_its_own_unit(make):
    features = camera(make, exposure_ms=1.5, gain=6, binning=2, roi_px=(100, 50, 512, 256), fps=200)
    assert_has(features, ExposureTime=1500, Gain=6, BinningHorizontal=2, BinningVertical=2, OffsetX=100, Height=256)
    assert (features.fps, features.get("PixelFormat")) == (200, "Mono12")
    assert (features.controls["exposure_ms"].low, features.controls["exposure_ms"].high) == (0.02, 1000)


@every_make
def test_settings_left_by_another_program_are_reset(make):
    features = camera(make)
    assert_has(features, ExposureAuto="Off", GainAuto="Off", LUTEnable=False, TriggerMode="Off", ReverseX=False)
    assert_has(features, BinningHorizontal=1, Width=2048, OffsetY=0)
    switches = ("GammaEnable", "GammaEnabled", "AcquisitionFrameRateEnable", "AcquisitionFrameRateEnabled")
    assert not any(map(features.get, switches))


def test_an_unlimited_daheng_camera_states_its_true_rate():
    assert camera(DAHENG).fps == 227


def test_a_trigger_is_set_and_a_region_must_keep_to_the_cameras_steps():
    assert_has(camera(trigger="Line1", fps=100), TriggerMode="On", TriggerSource="Line1")
    with pytest.raises(InputError, match="in steps of 8"):
        camera(roi_px=(0, 0, 100, 100))


def test_gamma_and_automatic_gain_can_still_be_asked_for():
    assert_has(camera(features={"Gamma": 2.0, "GainAuto": "Continuous"}), Gamma=2, GainAuto="Continuous")


@pytest.mark.parametrize(("value", "runs"), [(True, 1), (1, 1), (False, 0)])
def test_true_runs_a_command(value, runs):
    assert camera(features={"TimestampReset": value}).get("Resets") == runs


def test_a_user_set_is_loaded_first_and_no_command_leaves_the_image_mirrored():
    assert camera(features={"UserSetLoad": True}).get("ReverseX") is False
    with pytest.raises(InputError, match="turn ReverseX on"):
        camera(features={"Mirror": True})
