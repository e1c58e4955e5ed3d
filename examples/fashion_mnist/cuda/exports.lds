{
  global: FashionMnist*;
  local: *;
};
