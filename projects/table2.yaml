# The CEM paper's Table 2: its model, three ablations and two baselines, at its size and on one budget.
# Add published replies on the command line: MoEL=moel.txt MIME=mime.txt --common-turns
data: {task: cem, datatype: test}
train: {model: cem, num_epochs: 3}
systems:
  CEM: {train: {variant: cem}}
  Without affect: {train: {variant: no-affect}}
  Without cognition: {train: {variant: no-cognition}}
  Without FACE: {train: {variant: no-face}}
  Multi-TRS: {train: {variant: multi-trs}}
  Transformer: {train: {variant: transformer}}
