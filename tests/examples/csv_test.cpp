#include "examples/apps/smooth/points.hpp"
#include "examples/apps/smooth/text.hpp"
#include "examples/apps/smooth/values.hpp"
#include "tests/examples/files.hpp"

namespace tests {
namespace {

using namespace std::string_literals;
using Numbers = std::vector<double>;
using Texts = std::vector<std::string>;

csv::Points read(const std::string& text, csv::ReadOptions options = {}) {
  if (!options.x) {
    options.x = "x";
    options.y = "y é";
  }
  return csv::read_points(text, options);
}

/// Dates are in days since 1970.
Numbers xs(const std::string& text, const csv::ReadOptions& options = {}) {
  const csv::Points points = read(text, options);
  Numbers values;
  for (const csv::Point& row : points.rows)
    values.push_back(row.x + static_cast<double>(points.first_day.value_or(0)));
  return values;
}

Numbers ys(const std::string& text, const csv::ReadOptions& options = {}) {
  Numbers values;
  for (const csv::Point& row : read(text, options).rows) values.push_back(row.y);
  return values;
}

std::string with_x(const Texts& cells) {
  std::string text = "x;y é\n";
  for (const std::string& cell : cells) text += cell + ";1\n";
  return text;
}

TEST(Csv, FilesAsPeopleSaveThem) {
  for (const std::string& text :
       Texts{"x,y é\n1,0.5\n2,-1234.5\n", "\uFEFFy é;x\r\n0,5;1\r\n\r\n;\r\n-1.234,5;2\r\n\x1A",
             "A \"title\", x\n\nn\tx\ty é\n\"#1\"\t1\t0,5\n\t3\tNA\n\t4\n\t2\t\u22121 234,5",
             "\"x\" , \"y é\",\"a \"\"b\"\"\"\r1,.5,\"c,\nd\"\r2,\"-1,234.5\",\r",
             "X|y \xE9\n1|5e-1\n# a \"remark\nX|y \xE9\n+2|-1234.5\n",
             "  x   \"y é\"\n  1   0.5 \n  2   -1234.5\n",
             "sep=;\nX;Y É\n1;0.5\n2;-1'234.5\nSource: a survey of 2021;\n",
             "x,\"y\ne\u0301\"\n1,0.5\n2,-1234.5\n", "x,y é\n1,0.5\n\uFEFFy é,x\n-1234.5,2\n",
             "Of,x,y é\ny é,n,x\n0.5,,1\n-1234.5,7,2\n", "# x \"y é\"\n1 0.5\n2 -1234.5\n",
             "# x, y é\n#;x;y é\n1;1;0,5\n#N/A;2;-1234,5\n"}) {
    EXPECT_EQ(xs(text), (Numbers{1, 2})) << text;
    EXPECT_EQ(ys(text), (Numbers{0.5, -1234.5})) << text;
  }
  EXPECT_EQ(xs("n,GRÖSSE\n#DIV/0!,2\n", {"Größe"}), Numbers{2});
  EXPECT_FAILS(read("x:y é\n1:2\n"), "--separator");
  EXPECT_EQ(ys("x:y é\n1:2\n", {.separator = ":"}), Numbers{2});
}

TEST(Csv, AStrayQuoteSwallowsNoRow) {
  for (const std::string text : {"n,x,y é\n\"a \"\"b\"\", c\",1,2\n5\" pipe,3,4\n\"a\",5,6\n",
                                 "\"A title\nx,y é\n1,2\n3,4\n5,6\n"})
    EXPECT_EQ(ys(text), (Numbers{2, 4, 6})) << text;
  for (const std::string rows :
       {"\"a,1,2\n\"b\",3,4\n", "\"Big\" storm,1,2\n\"a\",5,6\n", "\"Big\" storm,1,\"2\"\n"})
    EXPECT_FAILS(read("n,x,y é\n" + rows), "line 2: a quote is not closed");
  EXPECT_FAILS(read("n,x,y é\r\n\"a\r\nb\",1,2\r\n\r\nc,3,z\r\n"), "line 5");
}

TEST(Csv, Encodings) {
  const std::u16string units = u"\uFEFFx\ty é\n1\t2\n";
  const std::string wide(reinterpret_cast<const char*>(units.data()), 2 * units.size());
  EXPECT_EQ(ys(wide), Numbers{2});
  EXPECT_FAILS(read(wide.substr(2)), "--encoding");
  EXPECT_EQ(csv::to_utf8("x\0\xE9\0\x3D\xD8\x00\xDE"s, "utf-16le"), "xé\U0001F600");
  std::string faces = "x";  // long enough to be converted in pieces, which cut characters
  for (int i = 0; i < 50'000; ++i) faces += "\U0001F600";
  EXPECT_TRUE(csv::to_utf8(faces, {}) == faces);
  EXPECT_EQ(csv::to_utf8("\xB0\x43 \x80", "windows-1252"), "°C €");
  EXPECT_EQ(ys("x,\xB0\x43\n1,2\n", {"x", "°C"}), Numbers{2});
  EXPECT_FAILS(read("x,\xF6\xE5\n1,2\n", {"x", "це"}), "--encoding");
  EXPECT_EQ(ys("x,\xF6\xE5\n1,2\n", {"x", "це", {}, "windows-1251"}), Numbers{2});
  EXPECT_FAILS(read("x,y é\n1,\x96"
                    "2\n"),
               "--encoding");
  EXPECT_FAILS(read("x,y é\n1,2\n", {.encoding = "runes"}), "--encoding knows no \"runes\"");
  EXPECT_FAILS(read("PK\3\4\x14\0\0\0"s), "spreadsheet");
}

TEST(Csv, AnAmbiguousMarkFollowsTheOtherCells) {
  EXPECT_EQ(ys("x;y é\n0.5;1.234\n"), Numbers{1.234});
  EXPECT_EQ(ys("x;y é;z\n1;1.250;0.5\n"), Numbers{1.25});
  EXPECT_EQ(ys("x;y é;z\n1;1.250;0,5\n"), Numbers{1250});
  EXPECT_EQ(ys("x,y é,z\n1,\"1,250\",0.5\n"), Numbers{1250});
  EXPECT_EQ(ys("x,y é\n1,\"0,250\"\n"), Numbers{0.25});
  EXPECT_EQ(ys("x;y é\n1;1,234\n"), Numbers{1.234});
  EXPECT_EQ(ys("x,y é\n1,1.234\n"), Numbers{1.234});
  for (const std::string text : {"x;y é\n1;1.250\n", "x,y é\n1,\"1,250\"\n", "x\ty é\n1\t1,250\n",
                                 "x;y é;a;b\n1;1,250;0.5;0,5\n", "x,y é,list\n1,1.250,\"1,2\"\n"}) {
    EXPECT_FAILS(read(text),
                 "250\" in the column \"y é\" may have decimals or thousands: give --decimal");
    EXPECT_EQ(ys(text, {.decimal = "point"}).at(0) * ys(text, {.decimal = "comma"}).at(0),
              1.25 * 1250);
  }
  EXPECT_EQ(ys("x;y é\n1;1.250\n", {.decimal = "comma"}), Numbers{1250});
}

TEST(Csv, IsoDates) {
  EXPECT_EQ(xs(with_x({"1970-01-02", "19700103", "1970-02", "1970-01-01T24:00", "1970-01-01T12"})),
            (Numbers{1, 2, 31, 1, 0.5}));
  EXPECT_EQ(xs(with_x({"1970-01-01T18:00:00.0+06:00", "1969-12-31 18:00Z", "1970-01-01T05:30-00:30",
                       "19700101T060000+0600", "1970-01-01T12:00:00,0 UTC"})),
            (Numbers{0.5, -0.25, 0.25, 0, 0.5}));
  EXPECT_EQ(csv::time_text(0, -0.25, 0), "1969-12-31T18:00:00");
  for (const std::string time : {"25:00", "12:60", "12:00:61", "12:00:999999999999", "1001:00",
                                 "12:00-:00", "12:00+530", "12:00 05", "13:00 PM", "12:00 EST"})
    EXPECT_FALSE(csv::to_time("1970-01-01 " + time, "")) << time;
}

TEST(Csv, DatesInOtherSpellings) {
  const Numbers days = xs(with_x({"2021-01-15", "2021-02-03T18:00"}));
  EXPECT_EQ(days, (Numbers{18642, 18661.75}));
  for (const Texts& cells :
       std::vector<Texts>{{"15.01.2021", "03.02.2021 18:00"},
                          {"01/15/2021", "2/3/2021 6:00:00 PM"},
                          {"1/15/21", "2/3/21, 6:00 pm"},
                          {"15 Jan 2021", "3 February 2021 18:00:00"},
                          {"15-JAN-21", "03-FEB-21 18:00"},
                          {"Jan 15, 2021", "February 3, 2021 6 PM"},
                          {"15JAN2021", "03feb2021:18:00:00"},
                          {"15JAN21", "3FEB2021 18:00"},
                          {"Friday, January 15, 2021", "Wed, 03 Feb 2021 18:00:00"},
                          {"Fri. Jan. 15th, 2021", "February 3rd, 2021 at 6:00 p.m."},
                          {"1/15/2021 12:00\u202FAM", "2/3/2021\u00A06:00\u00A0PM"},
                          {"20210115000000", "202102031800"},
                          {"15. 1. 2021", "3. 2. 2021 18:00"},
                          {"2021/1/15", "2021.02.03 18:00"}})
    EXPECT_EQ(xs(with_x(cells)), days) << cells[0];
  EXPECT_EQ(xs(with_x({"Feb 1970", "03/1970"})), (Numbers{31, 59}));
  EXPECT_EQ(xs(with_x({"1 Sept 1970", "Sept. 2, 1970", "3 September 1970", "SEP1970"})),
            (Numbers{243, 244, 245, 243}));
  EXPECT_FAILS(read(with_x({"Friday, January 15, 2021", "Friday, January 16, 2021"})), "line 3");
  EXPECT_FAILS(read(with_x({"Jan 15 10:00"})), "line 2");
}

TEST(Csv, TimesHaveAZoneInAllRowsOrInNone) {
  EXPECT_FAILS(read(with_x({"NA", "2021-01-15T01:00+05:00", "2021-01-15T02:00"})),
               "line 4: \"2021-01-15T02:00\" in the column \"x\" has no time zone");
  EXPECT_FAILS(read(with_x({"2021-01-15", "2021-01-15T02:00Z"})),
               "line 3: \"2021-01-15T02:00Z\" in the column \"x\" has a time zone");
}

TEST(Csv, MonthsThatTheirColumnShows) {
  const Numbers months = xs(with_x({"2020-10", "2020-11", "2020-12", "2021-01"}));
  for (const Texts& cells : std::vector<Texts>{{"10.2020", "11.2020", "12.2020", "01.2021"},
                                               {"10.2020", "11.2020", "12.2020", "1.2021"},
                                               {"202010", "202011", "NA", "202012", "202101.0"},
                                               {"2020.1", "2020.11", "2020.12", "2021.01"},
                                               {"Oct-20", "Nov-20", "Dec-20", "Jan-21"}})
    EXPECT_EQ(xs(with_x(cells)), months) << cells[0];
  EXPECT_EQ(xs(with_x({"01.1970", "02.1970"})), (Numbers{0, 31}));
  EXPECT_FAILS(read(with_x({"202011", "202012", "202013", "202101"})), "line 4");
  EXPECT_EQ(xs(with_x({"202012", "202101"}), {.date_order = "none"}), (Numbers{202012, 202101}));
  EXPECT_EQ(xs(with_x({"1.1987", "1.2013"})), (Numbers{1.1987, 1.2013}));
  EXPECT_EQ(xs(with_x({"2020.1", "2020.2", "2021.1"})), (Numbers{2020.1, 2020.2, 2021.1}));
  EXPECT_EQ(xs(with_x({"200011", "200012", "200013"})), (Numbers{200011, 200012, 200013}));
}

TEST(Csv, MonthsThatMayBeSomethingElseNameTheirOption) {
  for (const Texts& cells : std::vector<Texts>{{"197001", "197002"},
                                               {"1970.01", "1970.02"},
                                               {"1.1970", "2.1970"},
                                               {"1970010100", "1970020100"}}) {
    EXPECT_FAILS(read(with_x(cells)), "a date or a number: give --date-order ymd");
    EXPECT_EQ(xs(with_x(cells), {.date_order = "ymd"}), (Numbers{0, 31})) << cells[0];
    EXPECT_EQ(xs(with_x(cells), {.date_order = "none"}).at(1), std::stod(cells[1]));
  }
  const std::string text = with_x({"Jan-21", "Jan-22"});
  EXPECT_FAILS(read(text), "a day or a year: give --date-order mdy");
  EXPECT_EQ(xs(text, {.date_order = "mdy"}), xs(with_x({"2021-01", "2022-01"})));
}

TEST(Csv, SeasonsAreNotTakenForMonths) {
  for (const Texts& cells : std::vector<Texts>{{"2009-10", "2010-11", "NA", "2011-12"},
                                               {"1999/00", "2000/01", "2012/13"}})
    EXPECT_FAILS(read(with_x(cells)), "a month or a season: give --date-order ymd");
  const Numbers months = xs(with_x({"2009-10-01", "2010-11-01", "2010-12-01"}));
  EXPECT_EQ(xs(with_x({"2009-10", "2010-11", "2010-12"})), months);
  EXPECT_EQ(xs(with_x({"2009-10", "2010-11"}), {.date_order = "ymd"}).at(1), months[1]);
}

TEST(Csv, DaysOfSixDigits) {
  const Numbers days = xs(with_x({"2021-01-15", "2021-01-31", "2021-02-01"}));
  EXPECT_EQ(xs(with_x({"210115", "210131", "NA", "210201.0"})), days);
  EXPECT_EQ(xs(with_x({"150121", "310121", "010221"}), {.date_order = "dmy"}), days);
  EXPECT_FAILS(read(with_x({"210131", "210201", "210230"})), "line 4");
  for (const Texts& cells : std::vector<Texts>{
           {"210115", "210116"}, {"210115", "210215"}, {"150201", "150301", "150125"}}) {
    EXPECT_FAILS(read(with_x(cells)), "a date or a number: give --date-order ymd, dmy or mdy");
    EXPECT_EQ(xs(with_x(cells), {.date_order = "none"}).at(0), std::stod(cells[0]));
  }
  EXPECT_EQ(xs(with_x({"210115", "210116"}), {.date_order = "ymd"}).at(0), days[0]);
  EXPECT_EQ(xs(with_x({"210115", "210131", "210147"})), (Numbers{210115, 210131, 210147}));
  EXPECT_EQ(xs(with_x({"201011", "201012", "201101"})),
            xs(with_x({"2010-11", "2010-12", "2011-01"})));
}

TEST(Csv, ValuesThatADoubleCannotTellApart) {
  EXPECT_FAILS(read(with_x({"1700000000000000001", "NA", "1700000000000000004"})),
               "only beyond the 16 digits of a double");
  EXPECT_EQ(xs(with_x({"10", "10.0", "1e1", "0.1e2"})), Numbers(4, 10));
}

TEST(Csv, RowNamesHaveNoCellInTheHeader) {
  for (const std::string text :
       {"\"x\" \"y é\"\n\"1\" 10 2\n\"b c\" 20 3\n\"x\" \"y é\"\n\"3\" 30 NA\n",
        "\"x\",\"y é\"\n\"1\",10,2\n\"2\",20,3\n", "x\ty é\na\t10\t2\nb\t20\t3\n"}) {
    EXPECT_EQ(xs(text), (Numbers{10, 20})) << text;
    EXPECT_EQ(ys(text), (Numbers{2, 3})) << text;
  }
  EXPECT_EQ(xs("\"x\"\n\"1\" 10\n\"2\" 200\n", {"x"}), (Numbers{10, 200}));
  EXPECT_FAILS(read("x\ty é\na\t10\t2\n20\t3\n"), "line 3: it has 2 cells, but line 2 has 3");
  for (const std::string text :
       {"n,x,y é\na,1,1,250\n", "x \"y é\"\nJan 2021 5\n", "x;y é\n1;2;3\n"})
    EXPECT_FAILS(read(text), "cells, but the header on line 1");
}

TEST(Csv, AnAmbiguousDateNamesItsOption) {
  const std::string text = with_x({"01/01/1970", "01/02/1970"});
  EXPECT_FAILS(read(text),
               "line 3: \"01/02/1970\" in the column \"x\" may have its day and month "
               "in another order: give --date-order dmy or mdy");
  EXPECT_EQ(xs(text, {.date_order = "dmy"}), (Numbers{0, 31}));
  EXPECT_EQ(xs(text, {.date_order = "mdy"}), (Numbers{0, 1}));
  EXPECT_FAILS(read(with_x({"15.01.21"})), "dmy or ymd");
  EXPECT_FAILS(read(with_x({"15/01/2021", "01/16/2021"})), "line 3");
  EXPECT_FAILS(read(with_x({"3/29/58"})), "needs its year in four digits");
}

TEST(Csv, ATimeKeepsTheDecimalsOfItsSecond) {
  const Texts cells{"2024-05-01T12:00:00.000000001", "2024-05-01T12:00:00.800000000",
                    "2024-05-03T23:59:59.123456789"};
  const csv::Points points = read(with_x(cells));
  for (std::size_t i = 0; i < cells.size(); ++i)
    EXPECT_EQ(csv::time_text(points.first_day.value_or(0), points.rows.at(i).x, 9), cells[i]);
}

TEST(Csv, DatesThatWereSavedAsNumbers) {
  for (const std::string date :
       {"19700103.0", "19700103,00", "1.970010300000000000e+07", "19,700,103"})
    EXPECT_EQ(xs(with_x({"19700102.0", date})), (Numbers{1, 2})) << date;
  const std::string text = with_x({"19700102.0", "19700103.5", "19700104.0"});
  EXPECT_FAILS(read(text), "line 3: \"19700103.5\" in the column \"x\" is no date");
  EXPECT_EQ(xs(text, {.date_order = "none"}), (Numbers{19700102, 19700103.5, 19700104}));
  EXPECT_EQ(xs(with_x({"19700102", "21000000", "22000000"})), (Numbers{19700102, 21e6, 22e6}));
}

TEST(Csv, WhatIsWrongIsNamedWithItsLine) {
  EXPECT_FAILS(read("x,y é\n1,2\n\n3,4kg\n"), "line 4: \"4kg\" in the column \"y é\" is no number");
  EXPECT_FAILS(read("x,y é\n1,2,5\n"), "line 2: it has 3 cells");
  EXPECT_FAILS(read("x,y é\n1,inf\n"), "line 2");
  EXPECT_FAILS(read("x,y é\n1,1e999\n"), "line 2");
  EXPECT_FAILS(read("x,y é\n1,2\n3;4\n"), "line 3");
  EXPECT_FAILS(read("x,y é\n2023-02-28,1\n2023-02-29,1\n"), "line 3: \"2023-02-29\"");
  EXPECT_FAILS(read("x,y é\n1,\"2\n3,4\n"), "line 2: a quote is never closed");
  EXPECT_FAILS(read("x,x,y é\n"), "two columns");
  EXPECT_FAILS(read("title\nx;z\n1;2\n"), "line 2: there is no column \"y é\" among \"x\", \"z\"");
  EXPECT_FAILS(read(""), "empty");
  std::string wide = "x";
  for (int i = 1; i < 20'000; ++i) wide += ",c" + std::to_string(i);
  EXPECT_FAILS(read(wide), "\"c6\", \"c7\" and 19992 more");
}

TEST(Csv, RowsThatAreLeftOutAreCounted) {
  const csv::Points points = read("n,x,y é\n#c,3,300\n #2,2,3,4\nd,,5\ne,1,2\n");
  EXPECT_EQ(points.rows, (std::vector<csv::Point>{{1, 2, 1}}));
  EXPECT_EQ(points.notes, (Texts{"Left out 1 row with a missing cell.",
                                 "Left out 2 lines with # at the start."}));
}

TEST(Csv, TotalsAreNoData) {
  const std::string header = "n,x,y é\n";
  const std::string rows = "a,1,5\nb,2,10\nc,3,20\nd,4,25\n";
  const Numbers y{5, 10, 20, 25};
  for (const std::string last :
       {"Total,10,60", "GRAND TOTAL:,2.5,60", "Summe,10,60", ",Total,60", "Total,,60"})
    EXPECT_EQ(ys((header + rows).append(last)), y) << last;
  EXPECT_EQ(read(header + rows + "Total,10,60").notes, Texts{"Left out 1 row of totals."});
  for (const std::string& unclear :
       Texts{rows + ",10,60", rows + "Razem,10,60", rows + "Mean,2.5,15",
             rows + "Sum,10,60\nMean,2.5,15", "Total,10,60\n" + rows,
             "a,1,5\nb,2,10\nA Total,3,15\nc,3,20\nd,4,25\nB Total,7,45\n"}) {
    EXPECT_FAILS(read(header + unclear), "a row of totals: give --totals omit or keep");
    EXPECT_EQ(ys(header + unclear, {.totals = "omit"}), y) << unclear;
    EXPECT_GT(ys(header + unclear, {.totals = "keep"}).size(), 4U) << unclear;
  }
  for (const std::string data : {"a,1,5\nTotal Recall,2,10\nc,3,20\nd,4,25\n",
                                 "average,1,5\ngood,2,10\npoor,3,20\naverage,4,25\n"})
    EXPECT_EQ(ys(header + data), y) << data;
  EXPECT_FAILS(read(header + rows + "Total,10,60\nSD,1.3,9\n"), "line 6: \"Total\" may mark");
  EXPECT_EQ(ys(header + "all,1,5\nall,2,10\nc,3,20\nd,4,25\n,10,60", {.totals = "omit"}), y);
}

TEST(Csv, DataThatResembleTotals) {
  EXPECT_EQ(ys("x,y é\n0,0\n1,2\n2,4\n3,6\n"), (Numbers{0, 2, 4, 6}));
  EXPECT_EQ(ys("x,y é\n1,10\n1,10\n2,20\n4,40\n"), (Numbers{10, 10, 20, 40}));
  const std::string rows = "n,x,y é\nGesamtschule,2,25\nb,7,30\nc,1,10\n";
  EXPECT_EQ(ys(rows + "TotalEnergies,5,17"), (Numbers{25, 30, 10, 17}));
  EXPECT_EQ(ys(rows + "TotalEnergies,5,17", {.totals = "omit"}), (Numbers{25, 30, 10, 17}));
  for (const std::string last : {"TotalSales,5,65", "Totals (all),5,17", "Subtotal,5,17"})
    EXPECT_FAILS(read(rows + last), "give --totals omit or keep");
}

TEST(Csv, NamesStayText) {
  EXPECT_EQ(csv::text_cell("=1+1"), "'=1+1");
  EXPECT_EQ(csv::text_cell("a,\"b\""), "\"a,\"\"b\"\"\"");
  EXPECT_EQ(csv::excerpt("\x1B[2J\n" + std::string(99, 'a')),
            "\" [2J " + std::string(35, 'a') + "…\"");
}

TEST(Csv, OneColumnAlone) {
  for (const std::string text : {"x\n1.5\n\n2\n", "x\r\n1,5\r\nNA\r\n2\r\n", "\"x\"\n\"1,5\"\n2",
                                 "X\n\nn;x\na;1,5\nb;2\n", "n x\n7 1.5\n8 2\n"})
    EXPECT_EQ(xs(text, {"x"}), (Numbers{1.5, 2})) << text;
  EXPECT_EQ(xs("x\n1.234\n", {"x"}), Numbers{1.234});
  EXPECT_FAILS(read("z\n1\n", {"x"}), "there is no column \"x\"");
}

TEST(Csv, AMissingCellShiftsNoOther) {
  const std::string text = "x,y,w\n,1,1\n2,,2\n3,3,\n4,4,4\n5\n,,6\n7,7,7\n";
  EXPECT_EQ(read(text, {"x", "y", "w"}).rows, (std::vector<csv::Point>{{4, 4, 4}, {7, 7, 7}}));
  EXPECT_FAILS(read(text + ",8,-8\n", {"x", "y", "w"}), "line 9: \"-8\"");
  EXPECT_FAILS(read(text + "8,z,8\n", {"x", "y", "w"}), "line 9: \"z\"");
}

TEST(Csv, Weights) {
  const csv::Points points = read("w,x,y\n2,1,5\n0,2,6\n,3,7\n.5,4,8\n", {"x", "y", "w"});
  EXPECT_EQ(points.rows, (std::vector<csv::Point>{{1, 5, 2}, {4, 8, 0.5}}));
  EXPECT_EQ(points.notes,
            (Texts{"Left out 1 row with a missing cell.", "Left out 1 row of weight 0."}));
  EXPECT_FAILS(read("x,w\n1,1\n2,-3\n", {"x", {}, "w"}),
               "line 3: \"-3\" in the column \"w\" is a negative weight");
}

}  // namespace
}  // namespace tests
