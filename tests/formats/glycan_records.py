"""One glycan, Gal3S(b1-3)[Neu5Ac(a2-6)]GalNAc, in each notation."""

RECORDS = {
    "iupac": "Neu5Ac(a2-6)[Gal3S(b1-3)]GalNAc(a1-",
    "wurcs": "WURCS=2.0/3,3,2/[a2112h-1a_1-5_2*NCC/3=O][a2112h-1b_1-5_3*OSO/3=O/3=O]"
    "[Aad21122h-2a_2-6_5*NCC/3=O]/1-2-3/a3-b1_a6-c2",
    "glycoct": """RES
1b:a-dgal-HEX-1:5
2s:n-acetyl
3b:a-dgro-dgal-NON-2:6|1:a|2:keto|3:d
4s:n-acetyl
5b:b-dgal-HEX-1:5
6s:sulfate
LIN
1:1d(2+1)2n
2:1o(6+2)3d
3:3d(5+1)4n
4:1o(3+1)5d
5:5o(3+1)6n
""",
    "kcf": """ENTRY       G1   Glycan
NODE        5
            1   Ser/Thr   0  0
            2   GalNAc    0  0
            3   Neu5Ac    0  0
            4   Gal       0  0
            5   S         0  0
EDGE        4
            1     2:a1    1
            2     3:a2    2:6
            3     2:3     4:b1
            4     4:3     5
///
""",
}
