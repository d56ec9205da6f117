// A large memory, cut into arrays that every synthesis tool maps to the same number of blocks.
//
// Each bank is a power of 2 deep: as many full ones as fit, then halves, quarters and so on for the rest. A
// bank is cut into slices of SLICE bits, so that no array has 1,000,000 bits, which Vivado refuses.
// Given a FILE "x.hex", it is read-only, and its arrays are filled from x_0000.hex and so on, bank by bank.
// banks.py cuts the contents in the same way.
//
// `read_data` holds the word from LATENCY edges after one with `read`. At 2, each bank's word is registered
// again before the multiplexer.
module fs_banks #(
    parameter int WIDTH = 20,
    parameter int DEPTH = 1500,
    parameter FILE = "",
    parameter STYLE = "block",
    parameter int LATENCY = 1,
    parameter bit ZEROED = 0,  // as fs_ram
    localparam int ADDRESS_BITS = $clog2(DEPTH)
) (
    input  logic                    clk,
    input  logic                    write,
    input  logic [ADDRESS_BITS-1:0] write_address,
    input  logic [       WIDTH-1:0] write_data,
    input  logic                    read,
    input  logic [ADDRESS_BITS-1:0] read_address,
    output logic [       WIDTH-1:0] read_data
);
  localparam bit WRITABLE = $bits(FILE) <= 8, URAM = WRITABLE && 88'(STYLE) == 88'("ultra");
  localparam int FULL = DEPTH > 65536 && !URAM ? 32768 : 4096, SLICE = 216 * 4096 / FULL;
  // No bank is shallower than a block that holds whole words.
  localparam int LEAST = URAM || WIDTH <= 4 ? 4096 : WIDTH <= 9 ? 2048 : WIDTH <= 18 ? 1024 : 512;
  localparam int WORDS = (DEPTH + LEAST - 1) / LEAST * LEAST, FULL_BANKS = WORDS / FULL;
  localparam int BANKS = FULL_BANKS + $countones(WORDS % FULL), SLICES = (WIDTH + SLICE - 1) / SLICE;
  localparam int BANK_BITS = BANKS > 1 ? $clog2(BANKS) : 1;

  function automatic int start_of(int bank);
    start_of = (bank < FULL_BANKS ? bank : FULL_BANKS) * FULL;
    for (int n = FULL_BANKS; n < bank; n++) start_of += 1 << $clog2(WORDS - start_of + 1) - 1;
  endfunction

  function automatic logic [31:0] four_digits(int n);
    return "0000" + {8'(n / 1000), 8'(n / 100 % 10), 8'(n / 10 % 10), 8'(n % 10)};
  endfunction

  logic [BANKS-1:0] reads;  // one-hot
  logic [BANKS-1:0][WIDTH-1:0] fetched, held;
  logic [BANK_BITS-1:0] addressed, chosen, held_choice;

  for (genvar bank = 0; bank < BANKS; bank++) begin : g_bank
    localparam int START = start_of(bank), SIZE = start_of(bank + 1) - START, BITS = $clog2(SIZE);
    wire writes = write && (BANKS == 1 || int'(write_address) >> BITS == START >> BITS);
    wire [BITS-1:0] write_at = BITS'(write_address), read_at = BITS'(read_address);
    assign reads[bank] = BANKS == 1 || int'(read_address) >> BITS == START >> BITS;

    for (genvar slice = 0; slice < SLICES; slice++) begin : g_slice
      localparam int AT = slice * SLICE, OWN = WIDTH - AT < SLICE ? WIDTH - AT : SLICE;
      logic [OWN-1:0] word;
      assign fetched[bank][AT+:OWN] = word;

      if (WRITABLE) begin : g_ram
        (* ram_style = STYLE *) logic [OWN-1:0] words[SIZE];
        if (ZEROED) begin : g_zeroed
          initial words = '{default: '0};
        end
        always @(posedge clk) begin
          if (writes) words[write_at] <= write_data[AT+:OWN];
          if (read && reads[bank]) word <= words[read_at];
        end
      end else begin : g_rom
        localparam OWN_FILE = {FILE[$bits(FILE)-1:32], "_", four_digits(bank * SLICES + slice), ".hex"};
        if (88'(STYLE) == "distributed") begin : g_luts
          (* rom_block = "logic", rom_style = "distributed" *) logic [OWN-1:0] words[SIZE];
          initial $readmemh(OWN_FILE, words);
          always_ff @(posedge clk) if (read) word <= words[read_at];
        end else begin : g_blocks
          (* rom_style = STYLE *) logic [OWN-1:0] words[SIZE];
          initial $readmemh(OWN_FILE, words);
          always_ff @(posedge clk) if (read && reads[bank]) word <= words[read_at];
        end
      end
    end
  end

  always_comb begin
    addressed = BANK_BITS'(int'(read_address) / FULL);
    for (int bank = FULL_BANKS; bank < BANKS; bank++) if (reads[bank]) addressed = BANK_BITS'(bank);
  end
  always_ff @(posedge clk) if (read) chosen <= addressed;
  fs_delay #(.WIDTH(BANK_BITS + BANKS * WIDTH), .STAGES(LATENCY - 1)) again (
      .clk, .rst(1'b0), .en(1'b1), .in({chosen, fetched}), .out({held_choice, held}));
  assign read_data = BANKS == 1 ? held[0] : held[held_choice];

  if (LATENCY < 1 || BANKS * SLICES > 10000) begin : g_refused
    $error("LATENCY must be 1 or more, and the arrays at most 10,000");
  end
endmodule
