version 1.0

workflow squares {
  input { String here  Boolean endless = false }
  scatter (n in [1, 2, 3]) { call square { input: n = n, here = here, endless = endless } }
  call flaky { input: here = here }
  output { Array[Int] results = square.result  String second_try = flaky.said }
}

task square {
  input { Int n  String here  Boolean endless }
  command <<<
    touch ~{here}/started
    until [ -e ~{here}/restarted ] && ! ~{endless}; do sleep 0.1; done
    echo $((~{n} * ~{n}))
  >>>
  output { Int result = read_int(stdout()) }
}

task flaky {
  input { String here }
  command <<<
    if [ -e ~{here}/tried ]; then echo worked; else touch ~{here}/tried; exit 1; fi
  >>>
  runtime { maxRetries: 1 }
  output { String said = read_string(stdout()) }
}
