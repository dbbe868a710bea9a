import numpy as np
import pytest

from chanforge import InputError
from chanforge.dataset.loading import load_positions
from chanforge.formats.ports import read_port_table

PLACES = [[1391.25, -20.5, 1.5], [-14, 2033.75, 2]]


@pytest.fixture
def table(tmp_path):
    def write(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        "1391.25,-20.5,1.5\n-14,2033.75,2",
        "1391.25, -20.5, 1.5,\r\n\r\n-14, 2033.75, 2,\r\n,,,\r\n",
        "\ufeffX;Y;Z\r1391,25;-20,5;1,5\r-14;2033,75;2\r",
        "x\ty\tz\n1.391,25\t−20,5\t1,5\n−14\t2.033,75\t2",
        "1391,25 -20,5 1,5\n-14 2033,75 2",
        "# x y z\n  1.39125e3   -20.5  1.5\n# a pause\n  -14  2033.75  2",
        '"x","y","z"\n"1,391.25","-20.5","1.5"\n"-14","2,033.75","2"',
        "x;y;z\n1 391,25;-20,5;1,5\n-14;2'033,75;2",
        "Drive 3, 2024, 12, 24\n\nHeight,id,posY,pos_x\n1.5,#1,-20.5,1391.25\n2,#2,2033.75,-14",
        "Messung Köln\nx;y;Höhe z\n1391,25;-20,5;1,5\n-14;2033,75;2".encode("cp1252"),
        "x,y,z\nkm,cm,m\n1.39125,-2050,1.5\n-0.014,203375,2",
        "x,y,z\n-,-,-\n1391.25,-20.5,1.5\nx,y,z\n-14,2033.75,2",
        "n,x,y,z\n1,1391.25,-20.5,1.5\n2,-14,2033.75,2\nTotal,1377.25,2013.25,3.5\nSource: GPS",
        "t,x,y,z\n1 Mar 2024 10:00,1391.25,-20.5,1.5\n1 Mar 2024 10:01,-14,2033.75,2",
        "bs_x,bs_y,Easting,Northing,z,vel_x\n0,0,1391.25,-20.5,1.5,9\n0,0,-14,2033.75,2,9",
        ",0,1,2\n0,1391.25,-20.5,1.5\n1,-14,2033.75,2",
        "0,1,2\n1391.25,-20.5,1.5\n-14,2033.75,2",
        "1,1391.25,-20.5,1.5\n2,-14,2033.75,2",
        "Var1,Var2,Var3\n1391.25,-20.5,1.5\n-14,2033.75,2",
        "Drive test,2024,05\n1391.25,-20.5,1.5\n-14,2033.75,2",
        "tx_x,tx_y,tx_z,rx_x,rx_y,rx_z\n1391.25,-20.5,1.5,0,0,9\n-14,2033.75,2,0,0,9",
        "rx_x,rx_y,rx_z,tx_x,tx_y,tx_z\n1391.25,-20.5,1.5,0,0,9\n-14,2033.75,2,0,0,9",
        "ue_x,ue_y,ue_z,tx_x,tx_y,tx_z\n1391.25,-20.5,1.5,0,0,9\n-14,2033.75,2,0,0,9",
        "Points in x\n1391.25,-20.5,1.5\n-14,2033.75,2",
        "sep=;\n1391.25;-20.5;1.5\n-14;2033.75;2",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_positions(table, text):
    np.testing.assert_allclose(load_positions(table(text)), PLACES)


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("1,10.5,20\n2,11,21\n3,9,25", [[10.5, 20], [11, 21], [9, 25]]),
        ("101.0 10.5 20\n102.0 11 21\n103.0 9 25", [[10.5, 20], [11, 21], [9, 25]]),
        ("0,5,2\n1,5,2\n2,5,2", [[0, 5, 2], [1, 5, 2], [2, 5, 2]]),
        (",0,1\n0,10,20\n1,15,21", [[10, 20], [15, 21]]),
    ],
)
def test_numbers_of_rows_and_columns_are_not_coordinates(table, text, places):
    assert load_positions(table(text)).tolist() == places


def test_columns_can_be_chosen_by_name(table):
    path = table("tx_x,tx_y,rx_x,rx_y\n1,2,3,4\n50,60,70,80")
    with pytest.raises(InputError, match=r"rx_x, rx_y or columns tx_x, tx_y.* --positions-name"):
        load_positions(path)
    assert load_positions(path, name="TX_x,tx_y").tolist() == [[1, 2], [50, 60]]
    with pytest.raises(InputError, match="it has tx_x, tx_y, rx_x and rx_y"):
        load_positions(path, name="a,b")


def test_three_fixed_decimals_are_not_thousands(table):
    assert load_positions(table("12,345\t1,000\n7,500\t2,250")).tolist() == [
        [12.345, 1],
        [7.5, 2.25],
    ]


def test_a_matrix_with_a_column_for_each_user_is_turned(table):
    positions = np.arange(24).reshape(3, 8)
    text = "\n".join(",".join(map(str, row)) for row in positions)
    np.testing.assert_array_equal(load_positions(table(text)), positions.T)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\ty\n950\t1,020\n980\t1,045", "line 2: the comma in '1,020' could mark decimals or"),
        ("x,y,z\n1,5,2,5,1,5", "line 2: 6 cells in a table of 3 columns"),
        ("1,5,2,5\n7,5,3,5", "4 columns and no names"),
        ("x,y\n1,2\n\n3,about 4", "line 4: 'about 4' is not a number"),
        ("x;y\n1,5;2.5\n3,5;4.5", "is not a number"),
        ("#DIV/0!,#N/A\n1,2\n3,4", "1 of 3 positions are missing.* index 0"),
        ("x,y\n1,2\n3\n5,6", "1 of 3 positions are missing.* index 1"),
        ("0,1,2\n10,20,3\n11,21,3", "could be a point, or the header that pandas writes"),
        ("1,10,2\n2,15,2\n3,20,2", "id,x,y or x,y,z"),
        ("range,bearing\n1,2", "Name those with the positions x, y and z"),
        ("gps_x,gps_y,true_x,true_y\n1,2,3,4", "'gps_x' and 'true_x' could mean the same"),
        ("lat,lon\n5231.2,1324.3", "decimal degrees"),
        ("x,y,z\n", "no rows of two or more numbers"),
        ("x,y\n1,2".encode("utf-16"), r"Save it as CSV \(UTF-8\)"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(table, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        load_positions(table(text))


@pytest.mark.parametrize(
    "text",
    [
        "port,y,z\n1,0,0\n2,0,0\n3,0.5,1\n4,0.5,1",
        "Panel;Z [m];Y [m];Slant\nA;0;0;+45°\nA;0;0;-45°\nB;1;0,5;45\nB;1;0,5;−45",
        "x,y,z,Polarization\n0,0,0,V\n0,0,0,H\n0,0.5,1,v\n0,0.5,1,h",
        "x,y,z,pol\n0,0,0,\n0,0,0,\n0,0.5,1,\n0,0.5,1,",
        "y,z,slant\n0,0,45.0\n0,0,-45\n0.5,1,45\n0.5,1,-45.0",
        "0,0,0,45\n0,0,0,-45\n0,0.5,1,45\n0,0.5,1,-45",
        "0 0 0 V\n0 0 0 H\n0 0.5 1 V\n0 0.5 1 H",
        "1,0,0,0\n2,0,0,0\n3,0,0.5,1\n4,0,0.5,1",
    ],
)
def test_ports_have_coordinates_and_polarisations(table, text):
    ports = read_port_table(table(text))
    assert ports.coordinates.tolist() == [[0, 0, 0], [0, 0, 0], [0, 0.5, 1], [0, 0.5, 1]]
    assert ports.polarisations.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "text",
    [
        "y\n0\n0\n0.5\n0.5",
        "Panel 3, 2024, 5\nY (m)\n0\n0\n0,5\n0,5",
        "y,pol\n0,V\n0,H\n.5,V\n.5,H",
        "y,pol,Remarks\n0,V,new\n0,H,\n.5,V,\n.5,H,",
        "pol;y\nV;0\nH;0\nV;0,5\nH;0,5",
        "port,y\n1,0\n2,0\n3,0.5\n4,0.5",
    ],
)
def test_a_line_of_ports_needs_one_coordinate(table, text):
    ports = read_port_table(table(text))
    assert ports.coordinates.tolist() == [[0, 0, 0], [0, 0, 0], [0, 0.5, 0], [0, 0.5, 0]]
    assert ports.polarisations.tolist() == [0, 1, 0, 1]


def test_a_slant_that_is_no_number_is_blamed_on_its_line(table):
    with pytest.raises(InputError, match=r"line 3: '\(45\)' is no slant"):
        read_port_table(table("y,z,slant\n0,0,45\n0,0,(45)\n"))


def test_the_numbers_of_ports_are_not_a_coordinate(table):
    ports = read_port_table(table("1,0,0\n2,.5,0\n3,0,.5"))
    assert ports.coordinates.tolist() == [[0, 0, 0], [0.5, 0, 0], [0, 0.5, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,z\n0,0,0\n1,,2", "line 3: a coordinate is missing"),
        ("x,y,pol\n0,0,V\n1,1,", "line 3: the polarisation is missing"),
        ("y,pol\n#DIV/0!,V\n0,H\n1,V", "line 2: a coordinate is missing"),
        ("y,pol\n,V\n0,H\n1,V", "line 2: a coordinate is missing"),
        ("a,b\n0,0", "Name at least two"),
        ("y,height\n0,0\n0,1", "Name at least two"),
        ("0,0,0,0\n0,0,0,1", "no header"),
    ],
)
def test_a_doubtful_table_of_ports_is_refused(table, text, message):
    with pytest.raises(InputError, match=message):
        read_port_table(table(text))
