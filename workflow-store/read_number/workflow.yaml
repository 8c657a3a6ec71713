# Reads a handwritten number. Two networks judge the digits side by side, and then vote.
models:
  timeout-ms: 5000

  wide:
    url: wide.onnx
    when: find_digits.boxes
  deep:
    url: deep.onnx
    when: find_digits.boxes

dag:
  find_digits: [wide, deep, vote]
  wide: [vote]
  deep: [vote]
