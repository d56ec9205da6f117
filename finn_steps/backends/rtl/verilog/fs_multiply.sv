// p = a * b + c, modulo 2 ** P_BITS, in each lane of a stream that never stalls. A tag travels with each word.
//
//   STYLE     built from                                    latency
//   "dsp"     multipliers of DSP_BITS x 18 bits             2; if DEEP, plus their number, plus 1 above 48 bits
//   "lut"     a pipeline of Booth rows, DIGITS to a stage   2 + ceil(rows / DIGITS)
//   "serial"  DIGITS Booth rows, used again and again       the same
//
// There is a row for every two bits of b, with a sign bit added if it has none. A serial multiplier needs
// its words ceil(rows / DIGITS) cycles apart: see INTERVAL in fs_outlet.
module fs_multiply #(
    parameter int LANES = 1,
    parameter int A_BITS = 8,
    parameter bit A_SIGNED = 1,
    parameter int B_BITS = 8,
    parameter bit B_SIGNED = 1,
    parameter int P_BITS = 16,
    parameter int TAG_BITS = 1,
    parameter STYLE = "dsp",
    parameter int DIGITS = 1,
    parameter bit DEEP = 0,
    parameter int DSP_BITS = 25  // of a DSP's wider factor
) (
    input  logic                    clk,
    input  logic                    rst,
    input  logic [LANES*A_BITS-1:0] a,
    input  logic [LANES*B_BITS-1:0] b,
    input  logic [LANES*P_BITS-1:0] c,
    input  logic [    TAG_BITS-1:0] in_tag,
    input  logic                    in_valid,
    output logic [LANES*P_BITS-1:0] p,
    output logic [    TAG_BITS-1:0] out_tag,
    output logic                    out_valid
);
  localparam bit DSP = 48'(STYLE) == 48'("dsp"), SERIAL = 48'(STYLE) == "serial";
  // The factors as signed numbers.
  localparam int A = A_BITS + int'(!A_SIGNED), B = B_BITS + int'(!B_SIGNED);
  localparam int ROWS = (B + 1) / 2, PASSES = (ROWS + DIGITS - 1) / DIGITS;

  // Wider factors than a DSP takes are cut into pieces, each of which gets a sign bit.
  function automatic int pieces(int bits, int step);
    return bits < 2 ? 1 : (bits - 2) / step + 1;
  endfunction
  localparam int WIDE = DSP_BITS - 1;
  localparam int A_STEP = pieces(A, WIDE) * pieces(B, 17) <= pieces(A, 17) * pieces(B, WIDE) ? WIDE : 17;
  localparam int B_STEP = WIDE + 17 - A_STEP;
  localparam int A_PIECES = pieces(A, A_STEP), PIECES = A_PIECES * pieces(B, B_STEP);

  localparam bit OUTSIDE = DEEP && P_BITS > 48;  // even the first sum is too long for a DSP's own adder
  localparam int LATENCY = 2 + (!DSP ? PASSES : DEEP ? PIECES + int'(OUTSIDE) : 0);
  localparam int BOOTH_STAGES = SERIAL ? 1 : PASSES;

  // A serial multiplier holds what it was given while it works.
  wire load = in_valid || !SERIAL;
  logic [LANES*P_BITS-1:0] c_loaded, c_waited, addend;
  logic [TAG_BITS-1:0] tag, tag_waited;
  always_ff @(posedge clk) if (load) {tag, c_loaded} <= {in_tag, c};

  // Bit n: a word came n cycles ago. A shift register's output comes too late for an adder, so if DEEP, the
  // registers before one have such an enable, which keeps them out of shift registers.
  logic [LATENCY:1] valid;
  always_ff @(posedge clk) valid <= rst ? '0 : LATENCY'({valid, in_valid});
  assign out_valid = valid[LATENCY];

  fs_delay #(.WIDTH(TAG_BITS), .STAGES(SERIAL ? 1 : LATENCY - 2)) tags (
      .clk, .rst(1'b0), .en(1'b1), .in(tag), .out(tag_waited));
  always_ff @(posedge clk) if (!DEEP || valid[LATENCY-1]) out_tag <= tag_waited;

  localparam int ADDEND_STAGES = DSP ? int'(DEEP) + int'(OUTSIDE) : BOOTH_STAGES;
  localparam int WAITS = DEEP ? ADDEND_STAGES - 1 : 0;
  fs_delay #(.WIDTH(LANES * P_BITS), .STAGES(WAITS)) waiting (
      .clk, .rst(1'b0), .en(1'b1), .in(c_loaded), .out(c_waited));
  fs_delay #(.WIDTH(LANES * P_BITS), .STAGES(ADDEND_STAGES - WAITS)) addends (
      .clk, .rst(1'b0), .en(valid[1+WAITS] || WAITS == 0), .in(c_waited), .out(addend));

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    wire [A_BITS-1:0] a_lane = a[lane*A_BITS+:A_BITS];
    wire [B_BITS-1:0] b_lane = b[lane*B_BITS+:B_BITS];
    wire signed [A-1:0] a_signed = A'({A_SIGNED && a_lane[A_BITS-1], a_lane});
    wire signed [B-1:0] b_signed = B'({B_SIGNED && b_lane[B_BITS-1], b_lane});

    if (DSP) begin : g_dsp
      // If DEEP, each piece has its own adder stage, a cycle after the piece before. A product that is added
      // outside its DSP passes the DSP's output register too.
      for (genvar n = 0; n < PIECES; n++) begin : g_piece
        localparam int A_AT = n % A_PIECES * A_STEP, B_AT = n / A_PIECES * B_STEP;
        localparam bit A_TOP = A - A_AT <= A_STEP + 1, B_TOP = B - B_AT <= B_STEP + 1;
        localparam int X = A_TOP ? A - A_AT : A_STEP + 1, Y = B_TOP ? B - B_AT : B_STEP + 1;
        logic [A-1:0] a_before, a_now;
        logic [B-1:0] b_before, b_now;
        wire signed [X-1:0] x = X'(a_now >> A_AT) & ~(X'(!A_TOP) << X - 1);
        wire signed [Y-1:0] y = Y'(b_now >> B_AT) & ~(Y'(!B_TOP) << Y - 1);
        (* use_dsp = "yes" *) logic signed [X+Y-1:0] product;
        logic signed [X+Y-1:0] held;
        wire signed [P_BITS-1:0] shifted = P_BITS'(held) << (A_AT + B_AT);
        logic signed [P_BITS-1:0] so_far, added, sum;

        if (n == 0) begin : g_first
          assign {a_before, b_before, so_far} = {a_signed, b_signed, addend[lane*P_BITS+:P_BITS]};
        end else begin : g_later
          assign {a_before, b_before, so_far} = {g_piece[n-1].a_now, g_piece[n-1].b_now, g_piece[n-1].sum};
        end
        if (DEEP && (n != 1 || OUTSIDE)) begin : g_registers
          always_ff @(posedge clk) {a_now, b_now} <= {a_before, b_before};
        end else begin : g_wires
          assign {a_now, b_now} = {a_before, b_before};
        end
        always_ff @(posedge clk) product <= x * y;
        fs_delay #(.WIDTH(X + Y), .STAGES(int'(DEEP && (n > 0 || OUTSIDE)))) again (
            .clk, .rst(1'b0), .en(1'b1), .in(product), .out(held));
        fs_add #(.BITS(P_BITS), .FROM(A_AT + B_AT), .DEEP(DEEP)) add (.a(so_far), .b(shifted), .sum(added));
        if (DEEP && PIECES > 1) begin : g_enabled
          always_ff @(posedge clk) if (valid[LATENCY-PIECES+n]) sum <= added;
        end else if (n == PIECES - 1) begin : g_registered
          always_ff @(posedge clk) sum <= added;
        end else begin : g_chained
          assign sum = added;
        end
      end
      assign p[lane*P_BITS+:P_BITS] = g_piece[PIECES-1].sum;

    end else begin : g_booth
      localparam int B_EVEN = 2 * (SERIAL ? PASSES * DIGITS : ROWS);
      logic [A-1:0] a_loaded;
      logic [A+B_EVEN:0] state;

      for (genvar n = 0; n < BOOTH_STAGES; n++) begin : g_stage
        localparam int STAGE_ROWS = SERIAL ? DIGITS : (ROWS + n) / PASSES;
        logic [A-1:0] factor;
        logic [A+B_EVEN:0] previous, next, result;
        if (n == 0) begin : g_first
          assign {factor, previous} = {a_loaded, state};
        end else begin : g_later
          assign previous = g_stage[n-1].result;
          always_ff @(posedge clk) factor <= g_stage[n-1].factor;
        end
        fs_booth #(.A_BITS(A), .B_BITS(B_EVEN), .DIGITS(STAGE_ROWS)) rows (.a(factor), .state(previous), .next);
        // What the next adder reads: the coming digits of b, or at the end the whole product.
        localparam int READ = n == BOOTH_STAGES - 1 ? A + B_EVEN + 1 : 2 * DIGITS + 1;
        always_ff @(posedge clk) begin
          result <= next;
          if (DEEP && !SERIAL && n > 0 && !valid[1+n]) result[READ-1:0] <= result[READ-1:0];
        end
      end

      wire signed [A+B_EVEN-1:0] product = g_stage[BOOTH_STAGES-1].result[A+B_EVEN:1];
      logic [P_BITS-1:0] added;
      fs_add #(.BITS(P_BITS), .DEEP(DEEP)) add (.a(addend[lane*P_BITS+:P_BITS]), .b(P_BITS'(product)), .sum(added));
      always_ff @(posedge clk) begin
        if (SERIAL && PASSES > 1) state <= g_stage[0].next;
        if (in_valid || !(SERIAL || DEEP)) {a_loaded, state} <= {a_signed, A'(0), B_EVEN'(b_signed), 1'b0};
        p[lane*P_BITS+:P_BITS] <= added;
      end
    end
  end

  if (DIGITS < 1 || DIGITS > 3) begin : g_refused
    $error("DIGITS must be 1, 2 or 3");
  end
`ifndef SYNTHESIS
  int busy = 0;
  logic was_reset = 1'b0;
  always @(posedge clk) begin
    if (rst) was_reset <= 1'b1;
    busy <= rst || !was_reset ? 0 : SERIAL && in_valid ? PASSES - 1 : busy - int'(busy > 0);
    assert (rst || busy == 0 || !in_valid) else $error("a word came while the serial multiplier was busy");
  end
`endif
endmodule
